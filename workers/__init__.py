"""Task execution in the service: the Celery worker, the embedded supervisor, leases and the model cache."""

"""The database, which holds all of the service's state: jobs, tasks, blobs, results and keys."""

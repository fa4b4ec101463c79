# The distributed deployment. docs/deployment.md explains how to generate the two secrets.

x-pointproof: &pointproof
  build: .
  init: true
  restart: unless-stopped
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  # Any other POINTPROOF_* setting in this file reaches the API and the workers too.
  env_file: .env

x-environment: &environment
  POINTPROOF_DATABASE_URL: postgresql://pointproof@postgres/pointproof
  POINTPROOF_BROKER_URL: redis://redis:6379/0
  PGPASSWORD: "${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}"

x-worker: &worker
  <<: *pointproof
  command: [pointproof, worker]
  volumes: ["kernels:/var/cache/pointproof"]
  healthcheck:
    test: [CMD, pointproof, worker, --check]
    interval: 60s
    timeout: 30s
    start_period: 60s

services:
  api:
    <<: *pointproof
    command: [pointproof, serve, --host, 0.0.0.0, --port, "8000"]
    environment:
      <<: *environment
      POINTPROOF_API_KEY: "${POINTPROOF_API_KEY:?set POINTPROOF_API_KEY in .env}"
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8000/ready')"]
      interval: 10s
      timeout: 10s
      start_period: 30s

  worker:
    <<: *worker
    environment:
      <<: *environment
      POINTPROOF_DEVICE: cpu

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    environment:
      <<: *environment
      POINTPROOF_DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: pointproof
      POSTGRES_PASSWORD: "${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}"
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, whose port stays closed while a new database is initialized.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, pointproof]
      interval: 5s
      start_period: 30s

  redis:
    image: redis:7.2
    restart: unless-stopped
    # Its messages are only notifications to workers, so it persists nothing.
    command: [redis-server, --port, "6379", --save, ""]
    healthcheck:
      test: [CMD, redis-cli, -p, "6379", ping]
      interval: 5s

volumes:
  database:
  kernels:

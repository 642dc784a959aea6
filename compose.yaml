# The platform on one machine. docs/deploying.md has the steps.
name: ctxmesh

x-ctxmesh: &ctxmesh
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  restart: unless-stopped
  extra_hosts: ["host.docker.internal:host-gateway"]  # for agents that run on the machine itself
  env_file: [.env]
  environment:
    CTXMESH_DATABASE_URL: postgresql://ctxmesh:${POSTGRES_PASSWORD}@postgres/ctxmesh
    CTXMESH_REDIS_URL: redis://:${REDIS_PASSWORD}@redis/0
    CTXMESH_SECRET_KEY: ${CTXMESH_SECRET_KEY:?put a long random value in .env}
    CTXMESH_SECRETS_DIR: /run/secrets/ctxmesh
  depends_on:
    migrate: {condition: service_completed_successfully}
    redis: {condition: service_started}

services:
  api:
    <<: *ctxmesh
    command: [serve, --host, ""]
    stop_grace_period: 330s  # a hop that it relays may take its callee's timeoutSeconds (300)
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/api/health')"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *ctxmesh
    command: [worker, --health-port, "8001"]
    stop_grace_period: 40s  # CTXMESH_GRACE_SECONDS (25) for calls in flight, and time to hand back the rest
    volumes: ["./secrets:/run/secrets/ctxmesh:ro"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/')"]
      interval: 10s
      start_period: 30s

  migrate:
    <<: *ctxmesh
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: ctxmesh
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?put a long random value in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ctxmesh]
      interval: 2s
      retries: 30

  redis:  # it holds nothing that PostgreSQL cannot rebuild, so it saves nothing
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?put a long random value in .env}"]

volumes:
  postgres:

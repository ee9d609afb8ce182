# Put the variables in .env beside this file. docs/deployment.md walks through it.
name: countersign

x-countersign: &countersign
  build: .
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  env_file: .env # Providers' keys, your tools' own variables, and any other setting.
  environment:
    COUNTERSIGN_URL: ${COUNTERSIGN_URL:?set it in .env to the address that people open}
    COUNTERSIGN_SECRET_KEY: ${COUNTERSIGN_SECRET_KEY:?set it in .env to the output of openssl rand -hex 32}
    COUNTERSIGN_AGENTS: /agents/agents.py
    DATABASE_URL: postgresql://countersign:${POSTGRES_PASSWORD:?set it in .env to the output of openssl rand -hex 32}@postgres:5432/countersign
    REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env to the output of openssl rand -hex 32}@redis:6379/0
  volumes:
    - data:/data
    - ./agents:/agents:ro

x-running: &running
  restart: unless-stopped
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

services:
  migrate:
    <<: *countersign
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  web:
    <<: [*countersign, *running]
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"] # For a TLS proxy on this host.
    stop_grace_period: 310s # It stops as soon as the replies that it is proxying have ended.
    healthcheck:
      test: [CMD, python, -c, "from urllib import request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  worker:
    <<: [*countersign, *running]
    command: [worker]
    deploy: { replicas: 2 }
    stop_grace_period: 60s # Keep it above your longest write timeout, plus 3 s.
    healthcheck:
      test: [CMD, countersign, status, --this-host]
      interval: 30s
      timeout: 20s
      start_period: 30s

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: countersign
      POSTGRES_DB: countersign
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, countersign]
      interval: 5s
      start_period: 30s

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    # It keeps nothing that the database does not, so it needs no volume.
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

volumes:
  data:
  postgres:

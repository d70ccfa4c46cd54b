# A team's services, each in its own container, and one workspace. See docs/deployment.md.
#
#   export INTERLOCK_HOME=~/.local/state/interlock-team && mkdir -p -m 700 "$INTERLOCK_HOME"
#   WORKSPACE=/absolute/path OWNER="$(id -u):$(id -g)" docker compose up --build --detach
#
# Each port has one number inside and outside, because services tell their callers where they listen.
name: interlock

# Settings, policy, secrets and backups. At one path everywhere, for the host's CLI and hooks read it too.
x-home: &home
  type: bind
  source: ${INTERLOCK_HOME:?name an existing directory for Interlock's state}
  target: ${INTERLOCK_HOME}
  bind:
    create_host_path: false # Docker would make it as root.

x-workspace: &workspace
  type: bind
  source: ${WORKSPACE:?give the absolute path of the directory to guard}
  target: ${WORKSPACE} # Clients name a workspace by its path on the host.
  bind:
    create_host_path: false

x-unprivileged: &unprivileged
  user: ${OWNER:?give the UID:GID that owns the workspace} # So that the files that agents make are yours.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-team: &team
  INTERLOCK_HOME: ${INTERLOCK_HOME}
  INTERLOCK_MACHINE: ${MACHINE:-compose}
  INTERLOCK_DATABASE: postgresql://interlock@postgres:7432/interlock?sslmode=verify-full
  INTERLOCK_SIGNING_KEY: ${INTERLOCK_HOME}/secrets/signing.key
  INTERLOCK_TLS__CERTIFICATE: ${INTERLOCK_HOME}/secrets/server.pem
  INTERLOCK_TLS__KEY: ${INTERLOCK_HOME}/secrets/server.key
  INTERLOCK_TLS__CA: ${INTERLOCK_HOME}/secrets/ca.pem
  PGPASSFILE: ${INTERLOCK_HOME}/secrets/pgpass
  PGSSLROOTCERT: ${INTERLOCK_HOME}/secrets/ca.pem

x-service: &service
  <<: *unprivileged
  build: .
  init: true
  restart: unless-stopped
  volumes: [*home]
  depends_on:
    postgres: { condition: service_healthy }
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import grpc, os, sys
        from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
        address = os.environ["INTERLOCK_LISTEN"].replace("0.0.0.0", "127.0.0.1")
        trust = grpc.ssl_channel_credentials(open(os.environ["INTERLOCK_TLS__CA"], "rb").read())
        channel = grpc.secure_channel(address, trust, [("grpc.enable_http_proxy", 0)])
        answer = rpc.HealthStub(channel).Check(pb.HealthCheckRequest(), timeout=4)
        sys.exit(answer.status != answer.SERVING)
    interval: 10s
    timeout: 5s
    start_period: 1m

services:
  # Makes what is missing, replaces nothing, and exits.
  secrets:
    <<: *unprivileged
    build: .
    network_mode: none
    volumes: [*home]
    environment:
      INTERLOCK_HOME: ${INTERLOCK_HOME}
    entrypoint:
      - bash
      - -euc
      - |
        interlock secrets create "$$INTERLOCK_HOME/secrets" postgres {registry,guarded-action,observation}-{1,2} \
          file-mutation executors delivery ${TEAM_HOST:-} >/dev/null
        cd "$$INTERLOCK_HOME/secrets"
        umask 077
        if [ ! -s database.password ]; then
          python -c 'import secrets; print(secrets.token_hex())' >database.password
          sync database.password
        fi
        echo "*:*:*:interlock:$$(cat database.password)" >pgpass.new
        mv pgpass.new pgpass

  postgres:
    <<: *unprivileged
    image: postgres:15
    restart: unless-stopped
    depends_on:
      secrets: { condition: service_completed_successfully }
    command:
      - postgres
      - --listen_addresses=*
      - --max_connections=300
      - --ssl=on
      - --ssl_cert_file=${INTERLOCK_HOME}/secrets/server.pem
      - --ssl_key_file=${INTERLOCK_HOME}/secrets/server.key
    environment:
      POSTGRES_USER: interlock
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --auth-host=scram-sha-256
      POSTGRES_PASSWORD_FILE: ${INTERLOCK_HOME}/secrets/database.password
      PGDATA: /var/lib/postgresql/data/interlock # A directory that OWNER makes, and so owns.
      PGPORT: "7432"
    volumes:
      - { <<: *home, read_only: true }
      - database:/var/lib/postgresql/data
    ports: ["${BIND:-127.0.0.1}:7432:7432"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=interlock] # By TCP, which is off during its set-up.
      interval: 2s
      start_period: 1m

  # These three take clients' calls and serve the console. The home's server.json names one that is up.
  guarded-action-1:
    <<: *service
    command: [serve, --only=guarded-action, "--web=0.0.0.0:${WEB_PORT:-7434}"]
    environment:
      <<: *team
      INTERLOCK_LISTEN: 0.0.0.0:${GRPC_PORT:-7433}
      INTERLOCK_ADVERTISE: ${TEAM_HOST:-guarded-action-1}
    ports:
      - ${BIND:-127.0.0.1}:${GRPC_PORT:-7433}:${GRPC_PORT:-7433}
      - 127.0.0.1:${WEB_PORT:-7434}:${WEB_PORT:-7434}

  guarded-action-2:
    <<: *service
    command: [serve, --only=guarded-action, "--web=0.0.0.0:7436"]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7435", INTERLOCK_ADVERTISE: "${TEAM_HOST:-guarded-action-2}" }
    ports: ["${BIND:-127.0.0.1}:7435:7435", "127.0.0.1:7436:7436"]

  file-mutation:
    <<: *service
    command: [serve, --only=file-mutation, "--web=0.0.0.0:7438", "${WORKSPACE}"]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7437", INTERLOCK_ADVERTISE: "${TEAM_HOST:-file-mutation}" }
    ports: ["${BIND:-127.0.0.1}:7437:7437", "127.0.0.1:7438:7438"]
    volumes: [*home, *workspace]

  # Commands run in this container, with its tools. Docker's defaults don't let bubblewrap confine them.
  executors:
    <<: *service
    command: [serve, --only=executors]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7439", INTERLOCK_ADVERTISE: "${TEAM_HOST:-executors}" }
    ports: ["${BIND:-127.0.0.1}:7439:7439"]
    volumes: [*home, *workspace]

  # Agents run in this container, so your image must add their programs.
  delivery:
    <<: *service
    command: [serve, --only=delivery]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7440", INTERLOCK_ADVERTISE: "${TEAM_HOST:-delivery}" }
    ports: ["${BIND:-127.0.0.1}:7440:7440"]
    volumes: [*home, *workspace]

  registry-1:
    <<: *service
    command: [serve, --only=registry]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7441", INTERLOCK_ADVERTISE: "${TEAM_HOST:-registry-1}" }
    ports: ["${BIND:-127.0.0.1}:7441:7441"]

  registry-2:
    <<: *service
    command: [serve, --only=registry]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7442", INTERLOCK_ADVERTISE: "${TEAM_HOST:-registry-2}" }
    ports: ["${BIND:-127.0.0.1}:7442:7442"]

  observation-1:
    <<: *service
    command: [serve, --only=observation]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7443", INTERLOCK_ADVERTISE: "${TEAM_HOST:-observation-1}" }
    ports: ["${BIND:-127.0.0.1}:7443:7443"]

  observation-2:
    <<: *service
    command: [serve, --only=observation]
    environment: { <<: *team, INTERLOCK_LISTEN: "0.0.0.0:7444", INTERLOCK_ADVERTISE: "${TEAM_HOST:-observation-2}" }
    ports: ["${BIND:-127.0.0.1}:7444:7444"]

  # It keeps traces in memory, and asks for no login.
  jaeger:
    profiles: [traces]
    image: jaegertracing/jaeger:2.0.0
    command: [--set, "receivers.otlp.protocols.http.endpoint=0.0.0.0:4318"]
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]

volumes:
  database:

# Three nodes under mutual TLS, on one machine.
#
#   docker compose -f deploy/compose.yaml build
#   docker compose -f deploy/compose.yaml up -d
#   docker compose -f deploy/compose.yaml run --rm --no-deps admin cluster status
#
# A worker needs the volumes tls-worker and storage (at /storage), user 7400, and COORDD_ADDR and
# COORDD_TLS_DIR set as they are for admin.
name: coordd

x-image: &image
  image: coordd:local
  pull_policy: never

x-node: &node
  <<: *image
  restart: unless-stopped
  stop_grace_period: 30s
  depends_on:
    certificates: {condition: service_completed_successfully}
  healthcheck:
    test: [CMD, curl, -fsS, --cacert, /tls/node/ca.crt, "https://localhost:7400/readyz"]
    interval: 5s
    start_period: 30s

x-settings: &settings
  COORDD_LISTEN: 0.0.0.0:7400
  COORDD_DATA: /data/node
  COORDD_TLS_DIR: /tls/node
  COORDD_JOIN: n1:7400,n2:7400,n3:7400

services:
  # Makes the authority once, and renews the certificates on every `up`.
  certificates:
    image: coordd:local
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /tls/ca/ca.key ] || coordd tls init --dir /tls/ca
        coordd tls issue --dir /tls/ca --role node --name node --host n1,n2,n3 --out /tls/node
        coordd tls issue --dir /tls/ca --role admin --name admin --out /tls/admin
        coordd tls issue --dir /tls/ca --role worker --name worker --out /tls/worker
    volumes: ["tls-ca:/tls/ca", "tls-node:/tls/node", "tls-admin:/tls/admin", "tls-worker:/tls/worker"]

  n1:
    <<: *node
    environment: {<<: *settings, COORDD_ID: n1, COORDD_ADVERTISE: "n1:7400"}
    volumes: ["n1:/data", "storage:/storage", "tls-node:/tls/node:ro"]
  n2:
    <<: *node
    environment: {<<: *settings, COORDD_ID: n2, COORDD_ADVERTISE: "n2:7400"}
    volumes: ["n2:/data", "storage:/storage", "tls-node:/tls/node:ro"]
  n3:
    <<: *node
    environment: {<<: *settings, COORDD_ID: n3, COORDD_ADVERTISE: "n3:7400"}
    volumes: ["n3:/data", "storage:/storage", "tls-node:/tls/node:ro"]

  # Forms the cluster, and changes nothing if it is formed. It must not wait for n1 to be healthy,
  # which n1 becomes only through this.
  admin:
    <<: *image
    command: [cluster, init, --addr, "n1:7400", --storage, /storage]
    depends_on:
      n1: {condition: service_started}
    environment:
      COORDD_ADDR: n1:7400,n2:7400,n3:7400
      COORDD_TLS_DIR: /tls/admin
    volumes: ["tls-admin:/tls/admin:ro"]

volumes:
  n1:
  n2:
  n3:
  storage:
  tls-ca:
  tls-node:
  tls-admin:
  tls-worker:

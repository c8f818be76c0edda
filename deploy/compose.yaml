# A controller, two simulated cells, Prometheus and Grafana. docs/deployment.md says how to start it.
name: slotwise

x-slotwise: &slotwise
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-token: &token
  SLOTWISE_TOKEN: ${SLOTWISE_TOKEN:?put a token in deploy/.env, as docs/deployment.md shows}

x-simulator: &simulator
  <<: *slotwise
  environment: *token
  depends_on:
    controller: {condition: service_healthy}

services:
  controller:
    <<: *slotwise
    # Plain text, since the port is open only to this machine. Callers still need the token.
    command: [serve, "--listen=0.0.0.0:50051", "--http=0.0.0.0:9464", --insecure]
    environment:
      <<: *token
      SLOTWISE_ADMIN_TOKEN: ${SLOTWISE_ADMIN_TOKEN:-}
      SLOTWISE_REWARD: ${SLOTWISE_REWARD:-formula}
      SLOTWISE_INTENT: ${SLOTWISE_INTENT:-}
      SLOTWISE_LLM_URL: http://mathstral:11434/v1
      # A 7B model on a CPU takes its time.
      SLOTWISE_LLM_TIMEOUT_SECONDS: "300"
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    volumes: ["state:/var/lib/slotwise"]
    stop_grace_period: 90s
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 60s

  # Each runs for a day, and is then restarted.
  slicing-simulator:
    <<: *simulator
    command: [run, slicing-stale, "--connect=controller:50051", --insecure, --realtime, --no-rule, --slots=86400000]

  edge-simulator:
    <<: *simulator
    command: [run, edge-paper, "--connect=controller:50051", --insecure, --realtime, --no-rule, --slots=86400]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

  grafana:
    image: grafana/grafana:12.1.1
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a password in deploy/.env, as docs/deployment.md shows}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/cells.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

  mathstral:
    profiles: [llm]
    image: ollama/ollama:0.24.0
    restart: unless-stopped
    environment: {OLLAMA_NO_CLOUD: "1", OLLAMA_KEEP_ALIVE: "-1"}
    volumes: ["models:/root/.ollama"]
    healthcheck:
      test: [CMD, ollama, list]
      interval: 10s

  mathstral-download:
    profiles: [llm]
    image: ollama/ollama:0.24.0
    command: [pull, mathstral]
    environment: {OLLAMA_HOST: "mathstral:11434"}
    depends_on:
      mathstral: {condition: service_healthy}

volumes:
  state:
  prometheus:
  grafana:
  models:

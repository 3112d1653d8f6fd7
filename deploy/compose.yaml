# Ray, Prometheus and Grafana on one machine. docs/clusters.md has the commands.
name: greenroom

x-ray: &ray
  image: greenroom:cpu
  pull_policy: never
  init: true
  # Ray sizes its object store by the host's memory, so each command gives it a size that fits in here.
  shm_size: 2gb
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in deploy/.env}

services:
  head:
    <<: *ray
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: ray start --block --head --num-cpus 0 --dashboard-host 0.0.0.0 --object-store-memory 1900000000
    healthcheck:
      test: [CMD, ray, health-check, --address, "127.0.0.1:6379"]
      interval: 30s
      start_period: 60s
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:9090:9090"]
    volumes: ["runs:/home/greenroom/runs", "targets:/home/greenroom/targets"]

  worker:
    <<: *ray
    command: ray start --block --address head:6379 --num-cpus 2 --object-store-memory 1900000000
    depends_on:
      head: {condition: service_healthy}
    deploy: {replicas: 2}
    restart: on-failure

  prometheus:
    image: prom/prometheus:v3.5.0
    # On the head's loopback it finds the runs and Ray's dashboard, as it would outside a container.
    network_mode: service:head
    secrets:
      - {source: ray-token, target: /etc/prometheus/ray-token}
    volumes:
      - ./prometheus/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./prometheus/alerts.yml:/etc/prometheus/alerts.yml:ro
      - targets:/etc/prometheus/targets:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in deploy/.env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GREENROOM_DASHBOARDS: /etc/grafana/dashboards
      PROMETHEUS_URL: http://head:9090
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  ray-token: {environment: RAY_AUTH_TOKEN}

volumes:
  runs:
  targets:
  prometheus:
  grafana:

apiVersion: 1
datasources:
  - name: Prometheus
    uid: greenroom-prometheus
    type: prometheus
    access: proxy
    url: $PROMETHEUS_URL
    isDefault: true
    jsonData:
      timeInterval: 5s # The scrape interval, from which Grafana works out the windows of rates.

# Prometheus needs no change to be queried. Add this for it to scrape the detector, and so alert on its episodes.
scrape_configs:
  - job_name: stream-outliers
    static_configs:
      - targets: ["127.0.0.1:9464"]

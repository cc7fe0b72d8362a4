# From the top of the repository: docker build -f deploy/Dockerfile -t stream-outliers .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml README.md ./
COPY connectors connectors
COPY stream_outliers stream_outliers
# hadolint ignore=DL3013
RUN python -m venv --without-pip /opt/stream-outliers \
    && pip --python /opt/stream-outliers/bin/python install --no-cache-dir ".[fast]"

FROM python:3.12-slim
COPY --from=build /opt/stream-outliers /opt/stream-outliers
# Inside a container, loopback is out of reach of probes and scrapes. Publish the port with care: it has no login.
ENV PATH=/opt/stream-outliers/bin:$PATH STREAM_OUTLIERS_WEB_LISTEN=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --start-period=30s \
    CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9464); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["stream-outliers"]
CMD ["run"]

# From the root of the repository: docker build -f deploy/Dockerfile -t policysched:0.1.0 .
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/policysched && /opt/policysched/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/policysched /opt/policysched
ENV PATH=/opt/policysched/bin:$PATH PYTHONUNBUFFERED=1
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["policysched"]
CMD ["run"]

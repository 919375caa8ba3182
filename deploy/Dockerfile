# Built from the root of the repository, by `make image`.
FROM python:3.13-slim AS build
COPY . /source
RUN python -m venv /opt/policysched && /opt/policysched/bin/pip install --no-cache-dir /source

FROM python:3.13-slim
COPY --from=build /opt/policysched /opt/policysched
# NumPy would start a thread for each of the node's cores, and we use none of them.
ENV PATH=/opt/policysched/bin:$PATH PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# A number, so that the kubelet can verify runAsNonRoot. Any other works too: nothing is written.
USER 65532:65532
EXPOSE 10259
ENTRYPOINT ["policysched"]
CMD ["run"]

# From the top of the repository: docker build -f deploy/Dockerfile -t cpstream .
FROM python:3.13-slim AS build
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev
COPY pyproject.toml setup.py README.md LICENSE /source/
COPY cpstream /source/cpstream
ENV MYPYC_OPT_LEVEL=2
RUN python -m venv /opt/cpstream && /opt/cpstream/bin/pip install --no-cache-dir "/source[web]"
RUN /opt/cpstream/bin/cpstream --version | grep compiled

FROM python:3.13-slim
COPY --from=build /opt/cpstream /opt/cpstream
RUN useradd --uid 10001 --no-create-home cpstream
USER 10001
# The image has no server of its own, so it needs CPSTREAM_REDIS_URL.
ENV PATH=/opt/cpstream/bin:$PATH CPSTREAM_LISTEN=0.0.0.0:9877 MALLOC_ARENA_MAX=1
ENV CPSTREAM_SERVE_LISTEN=0.0.0.0:9878
EXPOSE 9877 9878
ENTRYPOINT ["cpstream"]
CMD ["run"]

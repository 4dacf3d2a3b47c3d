FROM python:3.12-slim-bookworm AS build

WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY somstream somstream
RUN python -m venv /opt/somstream && /opt/somstream/bin/pip install --no-cache-dir --constraint requirements.lock ".[notify,rasters]"

FROM python:3.12-slim-bookworm

# rasterio's wheel needs libexpat.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install -y --no-install-recommends libexpat1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home somstream \
    && install -d -o somstream /data /var/cache/somstream
COPY --from=build /opt/somstream /opt/somstream
ENV PATH=/opt/somstream/bin:$PATH NUMBA_CACHE_DIR=/var/cache/somstream
USER 10001

# The demos compile the kernels. On another type of processor they are compiled once more, at the first start.
RUN somstream demo water --headless --seconds 10 && somstream demo meg --headless --seconds 10

VOLUME /data
WORKDIR /data
EXPOSE 9464
ENTRYPOINT ["somstream"]
CMD ["run", "/etc/somstream/somstream.toml"]

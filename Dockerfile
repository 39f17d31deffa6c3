# An image is Debian with Fatwood's .deb in it. docs/install.md says how to run one.
#
#     docker build -t fatwood .
#     docker build -t fatwood-cuda --target cuda .

FROM rust:1.95-bookworm AS source
RUN apt-get update && apt-get install -y --no-install-recommends patchelf python3-venv
WORKDIR /source
COPY . .

FROM source AS cpu-package
RUN packaging/build cpu --fast

FROM source AS cuda-package
RUN packaging/build cuda --fast

FROM debian:bookworm-slim AS base
# The user gets a fixed number, so that a volume outlives the image and Kubernetes can tell that it is not root.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libstdc++6 procps \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 fatwood \
    && useradd --uid 10001 --gid fatwood --home-dir /var/lib/fatwood --shell /usr/sbin/nologin fatwood \
    && install -d -o fatwood -g fatwood -m 750 /var/lib/fatwood
# The node refuses these addresses until it has a user, from FATWOOD_ADMIN_PASSWORD, or is given FATWOOD_ALLOW_ANONYMOUS.
ENV FATWOOD_CONFIG=/etc/fatwood/fatwood.toml FATWOOD_KAFKA=0.0.0.0:9092 FATWOOD_HTTP=0.0.0.0:8092 \
    HF_HOME=/var/lib/fatwood/.cache/huggingface
WORKDIR /var/lib/fatwood
VOLUME /var/lib/fatwood
EXPOSE 9092 8092 7092/udp
# With TLS the first call fails. The second checks no certificate, since none is made out to this address.
HEALTHCHECK --start-period=10m CMD curl -fsS --noproxy '*' http://127.0.0.1:8092/health/ready \
    || curl -fsSk --noproxy '*' https://127.0.0.1:8092/health/ready
ENTRYPOINT ["fatwood"]
CMD ["serve"]

FROM base AS cuda
RUN --mount=from=cuda-package,source=/source/target/packages,target=/packages dpkg --install /packages/*.deb
# NVIDIA's container runtime reads these, and lends the driver.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001

FROM base AS cpu
RUN --mount=from=cpu-package,source=/source/target/packages,target=/packages dpkg --install /packages/*.deb
USER 10001:10001

# From the repository's root: docker build -f deploy/Dockerfile -t slotwise:0.1.0 .
FROM python:3.11-slim-bookworm AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/slotwise/bin:$PATH
WORKDIR /source
COPY constraints.txt ./
# PyTorch's own index has the CPU build. The usual one would bring gigabytes of CUDA.
RUN python -m venv /opt/slotwise \
    && pip install -c constraints.txt --index-url https://download.pytorch.org/whl/cpu torch
COPY . .
ARG EXTRAS=all
RUN pip install -c constraints.txt ".[$EXTRAS]"

FROM python:3.11-slim-bookworm
RUN useradd --uid 10001 --user-group --home-dir /var/lib/slotwise --shell /usr/sbin/nologin slotwise \
    && install -d -o slotwise -g slotwise -m 0700 /var/lib/slotwise
COPY --from=build /opt/slotwise /opt/slotwise
ENV PATH=/opt/slotwise/bin:$PATH SLOTWISE_STATE_DIR=/var/lib/slotwise
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/slotwise
EXPOSE 50051 9464
ENTRYPOINT ["slotwise"]
# Off loopback the service refuses to start without TLS and a token, or --insecure.
CMD ["serve", "--listen=0.0.0.0:50051", "--http=0.0.0.0:9464"]

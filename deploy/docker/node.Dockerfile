# docker build -f deploy/docker/node.Dockerfile -t fedtaste-node:0.1.0 .
# On x86-64, torch's wheels bring their own CUDA libraries, so this one image serves GPU and CPU.
FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/fedtaste
ENV PATH=/opt/fedtaste/bin:$PATH
COPY pyproject.toml README.md ./
COPY src src
COPY services services
RUN pip install --no-cache-dir .

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/fedtaste fedtaste
COPY --from=build /opt/fedtaste /opt/fedtaste
ENV PATH=/opt/fedtaste/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001:10001
WORKDIR /var/lib/fedtaste
VOLUME /var/lib/fedtaste
ENTRYPOINT ["fedtaste-node"]
CMD ["--help"]

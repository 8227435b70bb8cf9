# docker build -f deploy/docker/aggregator.Dockerfile -t fedtaste-aggregator:0.1.0 .
FROM python:3.11-slim AS build
WORKDIR /source
RUN python -m venv /opt/fedtaste
ENV PATH=/opt/fedtaste/bin:$PATH
COPY pyproject.toml deploy/docker/aggregator-packages.txt ./
# The package's own list includes torch, so it serves only to bound the versions of a shorter one.
RUN python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > bounds.txt
RUN pip install --no-cache-dir --constraint bounds.txt --requirement aggregator-packages.txt
COPY README.md ./
COPY src src
COPY services services
RUN pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/fedtaste fedtaste
COPY --from=build /opt/fedtaste /opt/fedtaste
ENV PATH=/opt/fedtaste/bin:$PATH FEDTASTE_STATE=/var/lib/fedtaste/run
USER 10001:10001
WORKDIR /var/lib/fedtaste
VOLUME /var/lib/fedtaste
EXPOSE 7878
ENTRYPOINT ["fedtaste-aggregator"]
CMD ["serve", "--listen=0.0.0.0:7878", "--no-local-join"]

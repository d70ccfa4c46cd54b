FROM python:3.12-slim AS build
RUN python -m venv /opt/interlock
COPY requirements/runtime.txt /tmp/
RUN /opt/interlock/bin/pip install --no-cache-dir -r /tmp/runtime.txt
COPY . /src
RUN /opt/interlock/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.12-slim
RUN apt-get update && apt-get install -y --no-install-recommends bash bubblewrap git \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/interlock /opt/interlock
RUN useradd --uid 1000 interlock && install -d -o interlock -m 700 /var/lib/interlock
ENV PATH=/opt/interlock/bin:$PATH INTERLOCK_HOME=/var/lib/interlock
USER 1000
ENTRYPOINT ["interlock"]
CMD ["serve"]

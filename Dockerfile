FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN pip install --constraint constraints.txt hatchling \
 && pip wheel --no-build-isolation --no-deps --wheel-dir /wheel . \
 && python -m venv /opt/countersign \
 && /opt/countersign/bin/pip install --constraint constraints.txt "$(ls /wheel/*.whl)[mcp,notify,sso]"

FROM python:3.11-slim
COPY --from=build /opt/countersign /opt/countersign
RUN useradd --uid 10001 --no-create-home countersign && install --directory --owner countersign --mode 700 /data
ENV PATH=/opt/countersign/bin:$PATH COUNTERSIGN_HOME=/data PYTHONUNBUFFERED=1
USER 10001
VOLUME /data
EXPOSE 8000
ENTRYPOINT ["countersign"]
CMD ["serve", "--host", "0.0.0.0"]

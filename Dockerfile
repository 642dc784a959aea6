# One image for the API, the workers, the migration, the sync job and the launcher.
FROM python:3.11-slim AS build
RUN python -m venv /opt/ctxmesh
WORKDIR /source
COPY requirements.txt ./
RUN /opt/ctxmesh/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY pyproject.toml README.md ./
COPY apps apps
COPY ctxmesh ctxmesh
COPY ctxmesh_project ctxmesh_project
RUN /opt/ctxmesh/bin/pip install --no-cache-dir --no-deps .

FROM python:3.11-slim
RUN useradd --uid 65532 --user-group --no-create-home --home-dir /tmp ctxmesh
COPY --from=build /opt/ctxmesh /opt/ctxmesh
ENV PATH=/opt/ctxmesh/bin:$PATH PYTHONUNBUFFERED=1
USER 65532
EXPOSE 8000
ENTRYPOINT ["ctxmesh"]
CMD ["serve", "--host", ""]

# Any image with python3, bash and patch will do.
ARG BASE=python:3.11
FROM $BASE
COPY engine /opt/site/engine
ENV PYTHONPATH=/opt/site

#!/bin/bash
set -e
mkdir -p /opt/site/engine/memory
cp ./*.py /opt/site/engine/memory/

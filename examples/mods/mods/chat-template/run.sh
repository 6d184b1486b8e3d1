#!/bin/bash
set -e
cp chat.jinja "$TEMPLATE_DIR/"

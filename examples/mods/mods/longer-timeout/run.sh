#!/bin/bash
set -e
patch --forward -p1 -d /opt/site <timeout.patch || echo "The timeout is long already."

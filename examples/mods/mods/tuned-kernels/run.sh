#!/bin/bash
cd /opt/site || exit
patch --forward -p1 --no-backup-if-mismatch </opt/tuning/stages.patch || echo "Tuned already."

#!/bin/bash
set -e
python3 set_tile.py

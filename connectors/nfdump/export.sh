#!/bin/sh
# The flows under a folder of nfcapd's files, as CSV: in UTC, and in the order in which they ended.
TZ=UTC exec nfdump -R "${1:-/var/cache/nfdump}" -O tend -o csv

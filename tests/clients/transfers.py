"""Runs transfers through redis-py's cluster client until standard input closes.

usage: transfers.py PORT TAG...

Prints the id of each transfer that is acknowledged.
"""

import itertools
import select
import sys
from pathlib import Path

from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException, RedisError

port, *tags = sys.argv[1:]
cluster = RedisCluster(host="127.0.0.1", port=int(port))
transfer = cluster.register_script(Path(__file__).with_name("transfer.lua").read_text())

for number, tag in enumerate(itertools.cycle(tags)):
    if select.select([sys.stdin], [], [], 0.002)[0]:
        break
    name = f"{tag}:py:{number}"
    try:
        transfer(keys=[f"{{{tag}}}{key}" for key in ("from", "to", "journal")], args=[name, 3])
        print(name, flush=True)
    except (RedisError, RedisClusterException) as error:
        print(name, repr(error), file=sys.stderr)

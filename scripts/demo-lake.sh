#!/usr/bin/env bash
# Copies a PostgreSQL table that keeps changing to Iceberg, kills the leader on the way, and has PyIceberg and DuckDB
# read the copy. It starts everything itself, on loopback. The first run installs the readers into bin/iceberg-venv.
#
#   PG_BIN=DIR    where initdb, pg_ctl and psql are. If unset, Debian's place for them, or else PATH

# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"
need_binary

need_postgres

readers=$root/lake/iceberg/testdata
python=$root/bin/iceberg-venv/bin/python
[[ -x $python ]] || python3 -m venv "$root/bin/iceberg-venv"
"$python" -m pip install --quiet --disable-pip-version-check -r "$readers/requirements.txt"

# Nothing of the caller's own PostgreSQL or catalogs may apply.
for name in "${!PG@}" "${!PYICEBERG_@}"; do unset "$name"; done

job=orders
work=$(mktemp -d "${TMPDIR:-/tmp}/coordd-lake-XXXXXX")
trap end_drill EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP PIPE

cat >"$work/.pyiceberg.yaml" <<END
catalog:
  lake:
    uri: sqlite:///$work/catalog.db
    warehouse: file://$work/lake
END
PGPASSWORD=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export PGPASSWORD PYICEBERG_HOME=$work
mkdir "$work/pg"
echo "$PGPASSWORD" >"$work/pg/password"

give_to_postgres "$work"

pg() { (cd "$work/pg" && LC_ALL=C "${as[@]}" "$pg_bin/$1" -D data "${@:2}") </dev/null >>"$work/pg.log" 2>&1; }
sql() { "$pg_bin/psql" -XAtq "$database" -c "$1"; }
tear_down() { pg pg_ctl stop -m immediate || true; }

# start_postgres fails if its port is in use.
start_postgres() {
	local port=$((10000 + RANDOM % 2000))
	database="postgres://demo@127.0.0.1:$port/postgres?sslmode=disable"
	pg pg_ctl start -o "-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c wal_level=logical"
}

# change N updates, deletes and inserts rows.
change() {
	sql "UPDATE orders SET total = total + 1.25 WHERE id % 10 = $1; DELETE FROM orders WHERE id % 100 = $1;
		INSERT INTO orders SELECT $1 * 100000 + n, 9.99 FROM generate_series(1, 500) n"
}

# same READER succeeds if that reader finds PostgreSQL's rows in the Iceberg table.
same() {
	need_workers
	sql "SELECT row_to_json(r) FROM (SELECT id, total::text FROM orders) r" | sort >"$work/want"
	"$python" "$readers/read.py" "$1" shop.orders 2>>"$work/readers.log" | sort | cmp -s - "$work/want"
}

pg initdb --no-sync -U demo -A scram-sha-256 --pwfile password || die "initdb failed"
start_postgres || start_postgres || start_postgres || die "PostgreSQL did not start"
sql "CREATE TABLE orders (id bigint PRIMARY KEY, total numeric(12,2));
	INSERT INTO orders SELECT n, n / 100.0 FROM generate_series(1, 20000) n"

for n in 1 2 3; do start_anywhere "$n"; done
form
for w in 1 2; do
	COORDD_ADDR=$(addrs) "$bin" pipe --job "$job" --interval 100ms --from "$database&tables=orders" \
		--to 'iceberg://lake/shop.orders?create=true&commit_interval=1s' \
		</dev/null >>"$work/w$w.log" 2>&1 &
	worker_pid[w]=$!
done
await "the first copy" same pyiceberg
echo "Three nodes and two workers have copied 20000 orders from PostgreSQL to Iceberg."

change 1
find_leader
old=$leader
kill_node "$old"
echo "Orders are being updated, deleted and inserted, and the leader, n$old, was killed with SIGKILL."
change 2
change 3

for reader in pyiceberg duckdb; do
	await "$reader to read the same rows" same "$reader"
	echo "$reader reads exactly the $(($(wc -l <"$work/want"))) rows that PostgreSQL has now."
done
find_leader
echo "The leader is n$leader."

# shellcheck shell=sh
set -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  if [ "$INSTALLED" = true ]; then
    echo 'the volume held data, and is empty; put it back, or restore a backup in place' >&2
    exit 1
  fi
  # A first start that is cut short must leave nothing that looks whole.
  rm -rf "$PGDATA.new"
  initdb --pgdata="$PGDATA.new" --username=pult --pwfile=/etc/pult/secrets/password \
    --auth=scram-sha-256 --encoding=UTF8 --locale=C --no-instructions
  echo 'host all all all scram-sha-256' >>"$PGDATA.new/pg_hba.conf"
  sync "$PGDATA.new/pg_hba.conf"
  mv -T "$PGDATA.new" "$PGDATA"
fi
# The kubelet may have opened it to the group, which PostgreSQL refuses.
chmod 700 "$PGDATA"
exec postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c max_connections=200

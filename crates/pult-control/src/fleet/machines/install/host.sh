# What an installation does on the machine, as root. Each action may run twice.
# Arguments: the action, the machine's id, the release's name, and then the action's own.
set -eu
action=$1 machine=$2 release=/opt/pult-node/$3
unit=/etc/systemd/system/pult-node.service
undone=/run/pult-node-undone-$3
shift 3

refuse() {
    echo "$1" >&2
    exit 1
}

is_current() {
    grep -qsxF "EnvironmentFile=$release/environment" "$unit"
}

replace_unit() {
    cp "$1" "$unit.new"
    chmod 644 "$unit.new"
    sync "$unit.new"
    mv "$unit.new" "$unit"
}

# A cancelled action may still be running when its undo arrives.
take_turn() {
    exec 9>/run/pult-node-install.lock
    flock -w 120 9 || refuse "another installation is still running"
}

case $action in
check)
    system=$1
    [ -d /run/systemd/system ] || refuse "the machine does not run systemd"
    [ -z "$system" ] || [ "$(uname -sm)" = "$system" ] ||
        refuse "the machine is $(uname -sm) and this pult is for $system; put a pult there, and name it in ssh.program"
    [ ! -e "$unit" ] || grep -qxF "X-Machine=$machine" "$unit" ||
        refuse "$unit is there already, and is not of this machine; remove it first"
    ;;
install)
    # Standard input holds the token on one line, and then the binary if size is not 0.
    text=$1 ca=$2 program=$3 size=$4
    take_turn
    [ ! -e "$undone" ] || refuse "this installation has been undone"
    umask 077
    mkdir -p "$release"
    read -r token
    printf 'PULT_TOKEN=%s\n' "$token" >"$release/environment"
    printf '%s\n' "$ca" >"$release/ca.pem"
    printf '%s' "$text" >"$release/unit"
    if [ "$size" != 0 ]; then
        cat >"$program.new"
        [ "$(wc -c <"$program.new")" -eq "$size" ] || refuse "the binary did not arrive whole"
        chmod 700 "$program.new"
        mv "$program.new" "$program"
    fi
    "$program" --version >/dev/null || refuse "$program does not run on the machine"
    if [ -e "$unit" ] && ! is_current; then cp "$unit" "$release/previous-unit"; fi
    sync "$release"/*
    replace_unit "$release/unit"
    systemctl daemon-reload
    systemctl enable --quiet pult-node
    systemctl restart pult-node
    ;;
log)
    journalctl --unit pult-node --lines 8 --output cat --no-pager --quiet
    ;;
undo)
    take_turn
    # Its own installation may be slower still, and arrive after it.
    : >"$undone"
    if [ -e "$release/previous-unit" ]; then
        echo restored
        replace_unit "$release/previous-unit"
        systemctl daemon-reload
        systemctl restart pult-node
    elif is_current; then
        systemctl daemon-reload
        systemctl disable --quiet --now pult-node
        rm "$unit"
        systemctl daemon-reload
    fi
    rm -rf "$release"
    ;;
tidy)
    take_turn
    if is_current; then
        for other in /opt/pult-node/op-*; do [ "$other" = "$release" ] || rm -rf "$other"; done
    fi
    ;;
esac

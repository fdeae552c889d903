# A script that starts, restarts and stops llama.cpp's server, with each machine's own settings in it.

kind: ConfigRule
id: inference-server
selector: {labels: {serves: chat}}
path: /opt/inference/server
mode: "0755"
settings: {model: chat, contextTokens: 2048, secondsToLoad: 240}
check: sh %s check
reload: '"$(dirname "$PULT_FILE")/server" reload'
timeoutSeconds: 300
template: |
  #!/bin/sh
  # Rendered by pult for {{ machine.id }}. The next configure overwrites an edit.
  {%- set own = machine.settings.inference %}
  set -eu
  cd "$(dirname "$0")"
  program={{ own.program | quote }} weights={{ own.weights | quote }}
  host={{ machine.nics[0].addresses[0] | quote }} port={{ own.port | quote }}
  case $host in *:*) url="http://[$host]:$port" ;; *) url="http://$host:$port" ;; esac

  fail() { echo "$*" >&2; exit 1; }

  # The server holds this lock while it lives, so a process id that is left from before a reboot is never used.
  is_running() { ! flock --nonblock server.lock true; }

  # /props demands the key and a loaded model.
  answers() {
    printf 'Authorization: Bearer %s\n' "$(cat api-key)" |
      curl --silent --fail --noproxy '*' --max-time 5 --header @- --output /dev/null "$url/props"
  }

  launch() (
    flock --wait 5 9
    # In a session of its own, it outlives the job and the node.
    setsid "$program" --model "$weights" --alias {{ settings.model | quote }} --ctx-size {{ settings.contextTokens | int }} \
      --host "$host" --port "$port" --api-key-file api-key --no-webui {{ own.options | map('quote') | join(' ') }} \
      </dev/null >server.log 2>&1 &
    echo $! >server.pid
  ) 9>server.lock

  start() {
    test -s api-key || fail "$PWD/api-key is missing; apply the rule inference-key, and configure"
    touch wanted
    is_running || launch
    deadline=$(($(date +%s) + {{ settings.secondsToLoad | int }}))
    until answers; do
      is_running || fail "the server has exited: $(tail -n 5 server.log)"
      test "$(date +%s)" -lt "$deadline" || fail "the server does not answer: $(tail -n 5 server.log)"
      sleep 0.2
    done
    echo "serving at $url"
  }

  stop() {
    for signal in TERM KILL; do
      is_running || return 0
      kill -s $signal "$(cat server.pid)"
      flock --wait 20 server.lock true || continue
    done
    ! is_running || fail "the server does not end"
  }

  case ${1-} in
  check)
    test -x "$program" || fail "$program is no program"
    test -r "$weights" || fail "$weights cannot be read"
    ;;
  start) start ;;
  stop) rm -f wanted; stop ;;
  # After a failed reload no server runs, and the old script must bring one back.
  reload) if test -e wanted; then stop; start; fi ;;
  *) fail "usage: $0 start|stop" ;;
  esac

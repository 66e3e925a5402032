# Exits 0 only if the shell under wrapper $1, whose command line holds $2, had not taken up its line
# and now never will. Until it does, it has the folder $3 open as descriptor 8.
grep -q "$2" "/proc/$1/cmdline" || exit 1
for status in $(grep -l "^PPid:.$1\$" /proc/[0-9]*/status 2>/dev/null); do
  d=${status%/status}
  [ "$d/fd/8" -ef "$3" ] && kill -STOP "${d#/proc/}" || continue
  for pause in .01 .1 1; do
    if grep -q '^State:.T' "$status"; then
      [ "$d/fd/8" -ef "$3" ] && kill -KILL "${d#/proc/}" && exit 0
      break
    fi
    sleep $pause
  done
  kill -CONT "${d#/proc/}"
done
exit 1

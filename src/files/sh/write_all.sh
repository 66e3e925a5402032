# COUNT TOTAL (PATH TEMP TOOL HASH CKSUM MD5 SIZE)...: stdin holds the files, TOTAL bytes in all.
# All are staged and checked before the first is replaced. Prints "wrote" after each.
count=$1 total=$2 mode= all= at=1
shift 2
junk='"$all"'
trap 'eval rm -f $junk' EXIT
trap 'exit 1' HUP INT TERM PIPE
while [ $i -le "$count" ]; do
  f=$1
  [ -e "$f" ] || fail stale
  locate
  t=$d$2
  eval "f$i=\$f t$i=\$t"
  junk="$junk \"\$t$i\""
  create
  # No portable tool takes an exact number of bytes from a pipe, so they go through a file.
  [ "$all" ] || { all=${t%.*}.all; intake "$total" >"$all" || fail io; }
  tail -c +$at "$all" | intake "$7" >"$t" || fail io
  verify "$5" "$6"
  at=$((at + $7)) i=$((i + 1))
  set -- "$@" "$3" "$4"
  shift 7
done
i=0
while [ $((i += 1)) -le "$count" ]; do
  eval "f=\$f$i"
  expect "$1" "$2"
  shift 2
done
# From here on a cut link must not leave the job half done.
trap '' HUP INT TERM PIPE
i=0
while [ $((i += 1)) -le "$count" ]; do
  eval "f=\$f$i t=\$t$i"
  commit
  echo wrote
done

# PATH FIRST COUNT MOST REFUSE: COUNT lines from FIRST, but at most MOST bytes. Fails if the file
# is larger than REFUSE. The last three may be empty.
# Prints "folder" and entries, or "file TOOL SIZE", a line for the hash, one for the number of
# lines, and the content. If the whole file follows, the two lines are empty and SIZE may be 0.
f=$1 first=$2 count=$3 most=$4 refuse=$5
if [ -d "$f" ]; then
  [ -r "$f" ] && cd "$f" || fail unreadable
  echo folder
  for e in .* *; do
    if [ -h "$e" ]; then t=l; elif [ -d "$e" ]; then t=d; elif [ -f "$e" ]; then t=f; else t=o; fi
    [ $t = o ] && [ ! -e "$e" ] || printf '%s\0' "$t$e"
  done
  exit 0
fi
regular
if [ "$first$count$most" = 1 ]; then
  printf 'file %s 0\n\n\n' $k
  cat <"$f" || fail io
  exit 0
fi
set -- $(ls -lnL "$f")
[ "$5" -le "${refuse:-$5}" ] || fail large
echo "file $k $5"
if [ "$first$count" = 1 ] && [ "$5" -lt "$most" ]; then
  printf '\n\n'
  intake "$most" <"$f" || fail io
  exit 0
fi
# The hash comes first: if the file changes in between, a later write is refused.
if [ "$5" -gt 67108864 ]; then
  printf 'stamp %s\n\n' "$(stamp <"$f")"
else
  echo "$k $($k <"$f")"
  # A last line with no end counts too.
  n=1
  [ -s "$f" ] && ! tail -c 1 "$f" | read -r l || n=0
  echo $(($(wc -l <"$f") + n))
fi
from() { tail -n +"$first" "$f" || fail io; }
range() { if [ "$count" ]; then from | head -n "$count"; else from; fi; }
if [ "$most" ]; then range | head -c "$most"; else range; fi || exit
# ksh waits only for a pipeline's last command.
wait

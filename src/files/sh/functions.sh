# Shared functions. A script is sent with only those that it names, so each is one paragraph,
# and stands below those that call it.

# $f is a file that can be read. Opening a FIFO or a device might never return.
regular() {
  [ -d "$f" ] && fail folder
  [ -e "$f" ] || { ls -dL "$f"; fail missing; }
  [ -f "$f" ] || fail special
  [ -r "$f" ] || fail unreadable
}

# $f can be written. Follows its links, so that they stay, and sets $d to the folder for its
# temporary file. With $mode set, as for a copy, missing folders are not made.
locate() {
  anchor
  [ -d "$f" ] && fail folder
  if [ -e "$f" ]; then
    [ -f "$f" ] || fail special
    [ -w "$f" ] || fail unwritable
  elif [ -h "$f" ]; then
    # A dangling link is followed, but not a loop, nor one that the kernel refuses to follow.
    ls -dL "$f" 2>&1 | grep -q 'No such' || { ls -dL "$f"; fail io; }
  fi
  while [ -h "$f" ]; do
    l=$(readlink "$f" && echo x) || fail io
    case $l in /*) f=${l%?x} ;; *) f=${f%/*}/${l%?x} ;; esac
  done
  d=${f%/*}/
  [ -d "$d" ] || { [ "$mode" ] && fail parent; mkdir -p "$d" || fail io; }
  [ -w "$d" ] && sweep && return
  [ -e "$f" ] || fail unwritable
  d=${TMPDIR:-/tmp}/
}

# Only a name such as "~nobody", which is no user's, arrives without a slash.
anchor() { case $f in */*) ;; *) f=./$f ;; esac; }

# Removes from $d what a killed script or an abandoned transfer left there.
sweep() {
  for l in "$d".towline-????????????.*; do
    [ -e "$l" ] && find "$l" -prune \( -name '*.tmp' -mmin +60 -o -mtime +0 \) -exec rm -rf {} + 2>/dev/null
  done
  :
}

# Creates $t, with the owner, mode and attributes of $f as far as we may give them.
create() {
  [ -e "$f" ] || [ "$mode" ] && umask 077
  [ -e "$f" ] && [ "$d" = "${f%/*}/" ] &&
    { cp --attributes-only --preserve=all "$f" "$t" || cp -p "$f" "$t"; } 2>/dev/null
  true >"$t" || fail io
}

# Passes on $1 bytes of stdin, or all of it. The end of a clerk's input never comes.
intake() { case $1 in '') cat ;; 0) ;; *) head -c "$1" ;; esac; }

# Whether there is a ripgrep that is new enough. It is asked once, as this is defined.
has_rg() { false; }
if rg --no-ignore-dot -V >/dev/null 2>&1; then
  has_rg() { true; }
fi

# $t has the cksum $1 or the md5sum $2. A cut link looks like the end of the input.
verify() {
  case "$($k <"$t") " in "$1 "* | "$2 "*) ;; *) fail damaged ;; esac
}

# The command $1 still makes $2 of $f. "absent" expects no file, and "any" expects nothing.
expect() {
  case $1 in
    any) ;;
    absent) [ ! -e "$f" ] ;;
    *) [ -f "$f" ] && case "$($1 <"$f") " in "$2 "*) ;; *) false ;; esac ;;
  esac || fail stale
}

# Puts $t in the place of $f.
commit() {
  if [ ! -e "$f" ]; then
    [ -z "$mode" ] || chmod "$mode" "$t" && mv -f "$t" "$f" || fail io
    echo created
    return
  fi
  # A rename is right only if it changes neither mode, number of links, owner nor group.
  [ "${t%/*}" = "${f%/*}" ] && QUOTING_STYLE=c ls -ldn "$t" "$f" | {
    read -r p q r s l && read -r w x y z l && ! read -r l && [ "$p $q $r $s" = "$w $x $y $z" ]
  } && mv -f "$t" "$f" 2>/dev/null && return
  set -- $(ls -ldn "$t")
  n=$5
  set -- $(ls -ldn "$f")
  [ "$n" ] && [ "$5" ] || fail io
  # In place, then. The file grows first, so that a full disk is met while the old bytes are whole.
  trap '' HUP INT TERM PIPE
  [ "$n" -le "$5" ] || tail -c +$(($5 + 1)) "$t" >>"$f" || { resize "$5"; fail io; }
  [ "$5" = 0 ] || { cat "$t" 1<>"$f" && resize "$n"; } ||
    { mv "$t" "$t~"; echo "the new content is in $t~" >&2; fail torn; }
}

resize() { dd if=/dev/null of="$f" bs=1 seek="$1" 2>/dev/null; }

# Stands in for a checksum where reading the whole of $f would take too long.
stamp() { { stat -Lc '%i %s %y %z' "$f" || stat -Lf '%i %z %Fm %Fc' "$f" || cat; } 2>/dev/null | $k; }

# The checksums of the first $3 blocks of file $1, each of $2 MiB.
blocks() {
  n=0
  while [ $n -lt "$3" ]; do
    dd if="$1" bs=1048576 skip=$((n * $2)) count="$2" 2>/dev/null | $k
    n=$((n + 1))
  done
}

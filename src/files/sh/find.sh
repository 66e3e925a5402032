# PATH NAME GREP RG: candidates, which are then matched exactly on our side. NAME is a glob, and
# GREP and RG are one pattern in two spellings, or empty.
# Prints "folder" or "file". Then pairs of a path and ignore rules, the first of them with the
# folder's own path, and an empty path. Then "PATH" or "PATH" "LINE:TEXT\n" for each candidate.
# Last, an empty path if something could not be read.
# Whatever is not a line ends with a NUL.
f=$1 name=$2 grep=$3 rg=$4 only=
if [ -d "$f" ]; then
  [ -r "$f" ] && cd -P "$f" || fail unreadable
  echo folder
else
  regular
  anchor
  cd "${f%/*}/" || fail unreadable
  only=./${f##*/}
  echo file
fi
if [ -z "$only" ] && has_rg; then
  printf '\0'
  # A type, because a glob given with -g would bring ignored files back.
  set -- --no-config --hidden --no-ignore-dot --no-messages --null -g '!.git' --type-add "wanted:$name" -t wanted
  if [ "$rg" ]; then rg "$@" -E none -Hn --no-heading -e "$rg" .; else rg "$@" --files .; fi
  case $? in 0 | 1) ;; 2) printf '\0' ;; *) fail io ;; esac
  exit 0
fi
# Where git can say what to skip, ignored folders are never walked.
git() { command git -c core.fsmonitor= "$@"; }
git check-ignore -q . 2>/dev/null
known=$?
# From here on, descriptor 4 takes complaints about single files and folders.
roots() {
  if [ $known = 1 ] && [ -z "$only" ]; then
    git ls-files -zco --exclude-standard 2>&4 | xargs -0r printf './%s\0'
  else
    printf '%s\0' "${only:-.}"
  fi
}
# Status 1 only means that some folder could not be read.
walk() { roots | xargs -0r sh -c 'find "$@" '"$1"' 2>&4; [ $? -le 1 ] || echo "cannot run find" >&2' "$name"; }
if [ -z "$only" ]; then
  printf '%s\0\0' "$PWD"
  up=$PWD/
  {
    while [ "$up" ]; do
      up=${up%/*}
      printf '%s\0' "$up/.git" "$up/.gitignore"
    done
    walk '\( -name .git -prune -o -name .gitignore \) -print0'
  } 4>/dev/null | xargs -0 sh -c 'for f; do [ -e "$f" ] || continue; printf "%s\0" "$f"; [ -d "$f" ] && f=$f/info/exclude; [ -f "$f" ] && tr -d "\0" <"$f"; printf "\0"; done' sh 2>/dev/null
fi
printf '\0'
files() { walk '-name .git -prune -o -type f -name "$0" -print0'; }
[ "$only" ] && files() { roots; }
search() {
  if [ -z "$grep" ]; then
    files
  elif echo x | grep -qI --null x 2>/dev/null; then
    files | xargs -0r sh -c 'grep -EHIns --null -e "$0" "$@"; [ $? -le 1 ] || echo Permission denied >&4' "$grep"
  else
    # busybox's grep can neither skip binary files nor set a name apart from a line.
    files | xargs -0r -n 32 sh -c 'for f; do [ -r "$f" ] || echo Permission denied >&4; done; grep -Eqs -e "$0" "$@" && for f; do grep -Eqs -e "$0" "$f" && tr -d "\0" <"$f" | cmp -s - "$f" && grep -En -e "$0" "$f" | while IFS= read -r l; do printf "%s\0%s\n" "$f" "$l"; done; done' "$grep"
  fi
}
{ said=$(search 4>&1 >&3); } 3>&1
case $said in *'Permission denied'*) printf '\0' ;; esac
exit 0

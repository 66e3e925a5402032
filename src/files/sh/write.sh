# PATH TEMP TOOL HASH CKSUM MD5 SIZE [NAME MODE]: stdin becomes the file. SIZE may be empty, and
# NAME and MODE are a copy's.
# Prints the checksum tool, "into" if PATH was a folder, and "created" if the file is new.
f=$1 mode=$9 t=
echo $k
[ "$8" ] && [ -d "$f" ] && f=$f/$8 && echo into
[ -e "$f" ] || expect "$3" "$4"
locate
t=$d$2
trap '[ ! -e "$t" ] || rm -f "$t"' EXIT
trap 'exit 1' HUP INT TERM PIPE
create
intake "$7" >"$t" || fail io
verify "$5" "$6"
expect "$3" "$4"
commit

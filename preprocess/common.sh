# Shared by the recipes. Each works in one folder, and skips any step whose files are already there.

fetch() { # URL of a .tgz, unpacked into downloads/
    local archive="downloads/$(basename "$1")"
    [ -f "$archive.done" ] && return
    mkdir -p downloads
    curl --fail --location --continue-at - --output "$archive" "$1"
    tar -xzf "$archive" -C downloads
    touch "$archive.done"
}

write() { # FILE COMMAND...: the command's output, whole or not at all
    local file=$1
    shift
    [ -f "$file" ] && return
    "$@" > "$file.tmp"
    mv "$file.tmp" "$file"
}

join_files() { # Unlike cat, ends a last line that lacks its line feed.
    awk 1 "$@"
}

parse() { # TEXT GRAPHS
    [ -f "$2" ] || [ -f "$2.gz" ] && return
    if [ -z "$parser" ]; then
        echo "$PWD/$2 is missing. Put it there, or name a parser as the last argument." >&2
        exit 1
    fi
    fairseq-amr parse --parser "$parser" --input "$1" --output "$2"
}

enter() { # FOLDER [PARSER]
    parser=${2:-}
    if [ -d "$parser" ]; then parser=$(cd "$parser" && pwd); fi
    mkdir -p "$1"
    cd "$1"
}

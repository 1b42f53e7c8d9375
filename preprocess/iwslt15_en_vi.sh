#!/usr/bin/env bash
# IWSLT15 English-Vietnamese as in Li and Flanigan (2022): tst2012 for validation, tst2013 for testing.
# Local files go in FOLDER as {train,tst2012,tst2013}.{en,vi,amr}. The result is FOLDER/bin.
# tst2015 is not in the download: if FOLDER holds tst2015.{en,vi}, it becomes the split test1.
set -euo pipefail
source "$(dirname "$0")/common.sh"

[ $# -ge 1 ] || { echo "usage: $0 FOLDER [AMRLIB_MODEL]" >&2; exit 2; }
enter "$@"

unescaped() { # The release is Moses-tokenized, and a parser should not see its escapes.
    sed "s/&apos;/'/g; s/&quot;/\"/g; s/&lt;/</g; s/&gt;/>/g; s/&#91;/[/g; s/&#93;/]/g; s/&#124;/|/g; s/&amp;/\&/g" "$1"
}

for entry in train:train tst2012:dev-2012 tst2013:test-2013; do
    split=${entry%:*}
    for language in en vi; do
        [ -f "$split.$language" ] && continue
        fetch "https://raw.githubusercontent.com/stefan-it/nmt-en-vi/master/data/${entry#*:}-en-vi.tgz"
        write "$split.$language" unescaped "downloads/$split.$language"
    done
done
tests=tst2013
if [ -f tst2015.en ]; then tests+=,tst2015; fi
for split in tst2012 ${tests//,/ } train; do parse "$split.en" "$split.amr"; done

fairseq-amr prepare -s en -t vi --trainpref train --validpref tst2012 --testpref "$tests" \
    --graph-format amr --no-moses --vocab-size 4000 --destdir bin

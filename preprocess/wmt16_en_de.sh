#!/usr/bin/env bash
# WMT16 English-German as in Li and Flanigan (2022): newstest2013 for validation, newstest2016 for testing.
# Local files go in FOLDER as {train,newstest2013,newstest2016}.{en,de,amr}. The result is FOLDER/bin.
set -euo pipefail
source "$(dirname "$0")/common.sh"

case "${1:-}:${2:+given}" in
    nc:given) merges=8000 ;;
    full:given) merges=16000 ;;
    *) echo "usage: $0 {nc,full} FOLDER [AMRLIB_MODEL]" >&2; exit 2 ;;
esac
setting=$1
enter "${@:2}"

if [ ! -f train.en ] || [ ! -f train.de ]; then
    fetch https://data.statmt.org/wmt16/translation-task/training-parallel-nc-v11.tgz
    corpora=(downloads/training-parallel-nc-v11/news-commentary-v11.de-en)
    if [ "$setting" = full ]; then
        fetch https://www.statmt.org/europarl/v7/de-en.tgz
        fetch https://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz
        corpora+=(downloads/europarl-v7.de-en downloads/commoncrawl.de-en)
    fi
    for language in en de; do write "train.$language" join_files "${corpora[@]/%/.$language}"; done
fi
for year in 13 16; do
    write "newstest20$year.en" sacrebleu --test-set "wmt$year" --language-pair en-de --echo src
    write "newstest20$year.de" sacrebleu --test-set "wmt$year" --language-pair en-de --echo ref
done
for split in newstest2013 newstest2016 train; do parse "$split.en" "$split.amr"; done

fairseq-amr prepare -s en -t de --trainpref train --validpref newstest2013 --testpref newstest2016 \
    --graph-format amr --moses --vocab-size "$merges" --destdir bin

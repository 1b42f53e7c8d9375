#!/usr/bin/env bash
# Europarl v7 French-English with the length limits of Le et al. (2017), as plain and as tree targets.
# Local files go in FOLDER as train.{fr,en,en.conllu}. The results are FOLDER/{plain,tree}-LIMIT, with the same
# held-out validation and test sets: 3,000 pairs each, or $HOLDOUT.
set -euo pipefail
source "$(dirname "$0")/common.sh"

case "${1:-}:${2:+given}" in
    50:given | 80:given) limit=$1 ;;
    *) echo "usage: $0 {50,80} FOLDER [SPACY_PIPELINE]" >&2; exit 2 ;;
esac
enter "${@:2}"

for language in fr en; do
    [ -f "train.$language" ] && continue
    fetch https://www.statmt.org/europarl/v7/fr-en.tgz
    write "train.$language" join_files "downloads/europarl-v7.fr-en.$language"
done
parse train.en train.en.conllu

# Without Moses, both folders count words alike, and so keep and hold out the same pairs.
common=(-s fr -t en --trainpref train --graph-format none --no-moses --vocab-size 16000)
common+=(--max-length "$limit" --holdout "${HOLDOUT:-3000}")
[ -f "plain-$limit/manifest.fr-en.json" ] || fairseq-amr prepare "${common[@]}" --destdir "plain-$limit"
fairseq-amr prepare "${common[@]}" --target-tree --destdir "tree-$limit"

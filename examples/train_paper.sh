#!/usr/bin/env bash
# The training recipes of Li and Flanigan (2022). Further arguments go to fairseq-train, such as --bf16.
# They assume one device. On two, add --update-freq 1; on four, --update-freq 1 --max-tokens 2048.
set -euo pipefail

# The authors' scheduler divides the step by 5, so their 16,000 and 2,000 warm-up steps are five times as many
# updates. The peak rate is 2 / sqrt(width * their warm-up steps), which gives their 7e-4 for English-German.
case "${1:-}:${2:+given}" in
    en-de:given) recipe=(--arch amr_transformer --lr 0.0007 --warmup-updates 80000 --max-update 300000) ;;
    en-vi:given) recipe=(--arch amr_transformer_iwslt --lr 0.0028 --warmup-updates 10000 --max-update 120000) ;;
    *) echo "usage: $0 {en-de,en-vi} DATA_FOLDER [FLAG...]" >&2; exit 2 ;;
esac

fairseq-train "$2" --user-dir fairseq_amr "${recipe[@]}" \
    --criterion amr_label_smoothed_cross_entropy --optimizer adam --adam-betas '(0.9,0.998)' \
    --lr-scheduler inverse_sqrt --max-tokens 4096 --update-freq 2 \
    --best-checkpoint-metric accuracy --maximize-best-checkpoint-metric --patience 20 --keep-last-epochs 5 \
    "${@:3}"

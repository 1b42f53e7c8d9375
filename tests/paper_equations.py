"""Li and Flanigan's equations for one sentence, written out slowly. Only the weights come from the model."""

import math

import torch
from toy_models import VOCABULARY, anchors_of


def affine(x, layer, part=0, parts=1):
    return x @ layer.weight.chunk(parts)[part].T + layer.bias.chunk(parts)[part]


def norm(x, layer):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.pow(2).mean(-1, keepdim=True) + layer.eps).sqrt() * layer.weight + layer.bias


def positioned(vectors):
    width = len(vectors[0])
    rates = [10_000 ** (-index / (width // 2 - 1)) for index in range(width // 2)]
    waves = [[f((at + 2) * rate) for f in (math.sin, math.cos) for rate in rates] for at in range(len(vectors))]
    return torch.stack(vectors) * math.sqrt(width) + torch.tensor(waves, dtype=vectors[0].dtype)


def pull(stack, favoured):
    """Not in the paper: what --locality takes from the score of position j, seen from i."""
    if stack.distance_bias is None:
        return no_pull
    return lambda head, i, j: float(stack.distance_bias.slopes[head]) * abs(j - i - favoured[head % 4])


def no_pull(head, i, j):
    return 0


def heads_attend(queries, keys, values, neighbours, heads, cost=no_pull):
    """Eq. 2, 4, 5, 7, 10 and 12: position i attends to neighbours(i), one head at a time."""
    size, rows = queries.size(1) // heads, []
    for i in range(len(queries)):
        near, joined = sorted(neighbours(i)), []
        for head in range(heads):
            part = slice(head * size, (head + 1) * size)
            costs = torch.stack([torch.as_tensor(cost(head, i, j), dtype=queries.dtype) for j in near])
            alpha = torch.softmax(keys[near, part] @ queries[i, part] / math.sqrt(size) - costs, 0)
            joined.append(alpha @ values[near, part])
        rows.append(torch.cat(joined))
    return torch.stack(rows)


def self_attention(x, attention, subgraphs, heads, cost):
    """Eq. 1 and 3, or Eq. 6."""
    q, k, v = (affine(x, attention.query_key_value, part, 3) for part in range(3))
    return affine(torch.cat([heads_attend(q, k, v, near, heads, cost) for near in subgraphs], 1), attention.output)


def cross_attention(x, memory, attention, heads):
    """Eq. 9 to 12."""
    k, v = (affine(memory, attention.key_value, part, 2) for part in range(2))
    contexts = heads_attend(affine(x, attention.query), k, v, lambda _: range(len(memory)), heads)
    return affine(contexts, attention.output)


def layer_output(x, layer, subgraphs, heads, memory=None, cost=no_pull):
    x = x + self_attention(norm(x, layer.self_norm), layer.self_attention, subgraphs, heads, cost)
    if memory is not None:
        x = x + cross_attention(norm(x, layer.memory_norm), memory, layer.memory_attention, heads)
    hidden = affine(norm(x, layer.feed_forward_norm), layer.feed_forward.expand).clamp(min=0)
    return x + affine(hidden, layer.feed_forward.output)


def encode_text(encoder, source, heads):
    x = positioned([encoder.embed_tokens.weight[token] for token in source])
    for layer in encoder.text.layers:
        x = layer_output(x, layer, [lambda _: range(len(source))], heads, cost=pull(encoder.text, (0, -1, 1, 0)))
    return norm(x, encoder.text.norm)


def embed_nodes(encoder, graph):
    table = torch.cat([encoder.embed_tokens.weight, encoder.embed_nodes.table.weight])
    pieces = [VOCABULARY.encode_label(label)[:-1] for label in graph.labels]
    return [table[own].sum(0) / math.sqrt(len(own)) for own in pieces]


def encode_anchored_text(encoder, example, heads):
    """Not in the paper: the anchored integration."""
    anchored, graph, nodes = encoder.anchored, example.graph, embed_nodes(encoder, example.graph)
    anchors = [(node - 1, tag) for node, tag in anchors_of(example).tolist()]

    def lineage(node):
        return [node, *(lineage(next(parent for parent, child in graph.edges if child == node - 1)) if node else [])]

    def path(i, j):
        if min(anchors[i][0], anchors[j][0]) < 0:
            return 16
        ours, theirs = lineage(anchors[i][0]), lineage(anchors[j][0])
        common = next(node for node in ours if node in theirs)
        return 4 * min(ours.index(common), 3) + min(theirs.index(common), 3)

    def added(node, tag):
        if node < 0:
            return 0
        role = nodes[node - 1] if node else anchored.root
        return anchored.label_gain * nodes[node] + anchored.role_gain * role + anchored.tags.weight[tag]

    table, near = encoder.embed_tokens.weight, pull(encoder.text, (0, -1, 1, 0))
    x = positioned([table[token] + added(*anchor) for token, anchor in zip(example.source, anchors, strict=True)])
    for layer, scores in zip(encoder.text.layers, anchored.path_scores.view(-1, heads, 17), strict=True):
        cost = lambda head, i, j, scores=scores: near(head, i, j) - scores[head, path(i, j)]  # noqa: E731
        x = layer_output(x, layer, [lambda _: range(len(anchors))], heads, cost=cost)
    return norm(x, encoder.text.norm)


def encode_graph(encoder, graph, heads):
    states = [positioned(embed_nodes(encoder, graph))]

    def default(i):
        return {i} | {child for parent, child in graph.edges if parent == i}

    def reverse(i):
        return {i} | {parent for parent, child in graph.edges if child == i}

    subgraphs = [lambda _: range(len(graph.labels)), lambda i: default(i) | reverse(i), default, reverse]
    for layer in encoder.graph.layers:
        states.append(layer_output(states[-1], layer, subgraphs, heads))
    return affine(norm(torch.cat(states, 1), encoder.graph.jump_norm), encoder.graph.jump)  # Eq. 8


def logits(model, example, heads, encoder_integration="mha", decoders="both"):
    encoder, decoder, memories = model.encoder, model.decoder, {}
    if encoder_integration == "anchored":
        text = encode_anchored_text(encoder, example, heads)
    elif decoders != "graph" or encoder_integration != "none":
        text = encode_text(encoder, example.source, heads)
    if decoders != "graph":
        memories["text"] = text
    if decoders != "text":
        memories["graph"] = graph = encode_graph(encoder, example.graph, heads)
        if encoder_integration == "mha":
            s2g = cross_attention(text, graph, encoder.integration.text_to_graph, heads)
            g2s = cross_attention(graph, text, encoder.integration.graph_to_text, heads)
            memories["graph"] = torch.cat([s2g, g2s])  # Eq. 13
        elif encoder_integration == "direct":
            memories["graph"] = torch.cat([text, graph])  # Eq. 14
    outputs = []
    for name, memory in memories.items():
        x = positioned([decoder.embed_tokens.weight[token] for token in example.target.roll(1)])
        for layer in decoder.stacks[name].layers:
            x = layer_output(
                x, layer, [lambda i: range(i + 1)], heads, memory, pull(decoder.stacks[name], (0, -1, 0, 0))
            )
        outputs.append(norm(x, decoder.stacks[name].norm))
    return sum(outputs) @ decoder.embed_tokens.weight.T + decoder.output_projection.bias  # Eq. 15

# nix-instantiate --store dummy:// --eval --strict --arg size N workload.nix: as workload.scm.
{ size }:
with builtins;
let
  scatter = i: bitAnd (i * 2654435761) 1073741823;
  table = listToAttrs (genList (i: { name = toString (scatter i); value = [ i (scatter i) ]; }) size);
  tree = low: high:
    if high - low < 2 then { sum = scatter low; }
    else let middle = (low + high) / 2; in { left = tree low middle; right = tree middle high; };
  sumTree = node: node.sum or (sumTree node.left + sumTree node.right);
  root = tree 0 size;
  items = genList (i: { index = i; text = toString i; }) size;
  round = r: foldl' (sum: pair: sum + length (map (x: x + r) (pair ++ pair))) 0 (attrValues table)
    + sumTree root + foldl' (sum: item: sum + stringLength item.text) 0 items;
in
genList round 8

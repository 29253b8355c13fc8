# nix-instantiate --store dummy:// --eval --arg records N --arg batches N service.nix: as service.c,
# but nothing can be replaced.
{ records, batches }:
with builtins;
let
  forced = value: deepSeq value value;
  record = key: { name = toString key; items = genList (i: key + i) 4; };
  shelves = genList (s: trace "" (forced (genList (i: record (s * 128 + i)) 128))) (records / 128);
  read = n:
    let scattered = bitAnd (n * 2654435761) 1073741823;
        shelf = scattered / 128 - scattered / 128 / length shelves * length shelves;
        found = elemAt (elemAt shelves shelf) (bitAnd scattered 127);
    in foldl' add (stringLength found.name) (genList (i: head found.items + i) 16);
  batch = sum: b: trace "" (foldl' (sum: i: sum + read (b * 64 + i)) sum (genList (i: i) 64));
in
foldl' batch (foldl' (count: shelf: count + length shelf) 0 shelves) (genList (b: b) batches)

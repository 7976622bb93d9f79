// The leaf of main.ts, in a file of its own.
export interface Item {
  weight: number;
}

export function checksum(item: Item): number {
  let sum = item.weight;
  for (let i = 0; i < 20000; i++) sum = (Math.imul(sum, 31) + i) | 0; // tag: leaf
  return sum;
}

// A known chain through each way in which a function gets its name. Argument: seconds of CPU.
import { checksum, Item } from "./digest";

class Receipt {
  total: number;

  constructor(item: Item) {
    this.total = checksum(item); // tag: constructor
  }
}

const weighItem = (item: Item): number => {
  return new Receipt(item).total; // tag: arrow
};

class Basket {
  items: Item[] = [{ weight: "größe 😀".length }];

  totals(): number[] {
    return this.items.map((item) => weighItem(item) + 1); // tag: callback
  }
}

function handleOrder(basket: Basket): number {
  return basket.totals().length; // tag: handler
}

const start = process.cpuUsage();
while (process.cpuUsage(start).user < Number(process.argv[2]) * 1e6) {
  for (let round = 0; round < 20; round++) handleOrder(new Basket()); // tag: top
}

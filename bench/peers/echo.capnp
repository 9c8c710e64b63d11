# The work of shunt-bench's Echo, for Cap'n Proto.
@0xc7d3a5e1b94f2a86;

interface Echoer {
  echo @0 (data :Data) -> (data :Data);
}

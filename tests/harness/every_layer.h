#pragma once

#include "isotrain/session.h"

namespace isotrain {

/// Every kind of layer, with a shared one, a block that only passes its gradient on, and a dead
/// end.
inline const ModelDefinition kEverything{
    {6, 6, 2}, Loss::CrossEntropy, [](Net& net, Activation x) {
      x = net.conv("stem", net.block("stem", x), 16, {}, {.bias = false, .split = true});
      x = net.max_pool(net.relu(net.batch_norm("norm", x)));
      x = net.block("residual", x);
      net.linear("unused", x, 3);
      x = net.relu(net.add(net.batch_norm("norm2", net.conv("conv", x, 16)), x));
      const Activation gate = net.gelu(x);  // the order of a call's arguments is the compiler's
      x = net.multiply(net.layer_scale("scale", x, 0.5), gate);
      x = net.concatenate(
          {net.conv("left", x, 5), net.max_pool(net.conv("right", x, 11), {3, 1, 1})});
      x = net.add(
          x,
          net.reshape(net.flatten(net.apply(Nonlinearity::Silu, net.grouped_conv("groups", x, 4))),
                      3, 3, 16));
      x = net.average_pool(net.adaptive_pool(x, 4, 4), {2, 1, 0});
      x = net.embed_tokens(net.block("tokens", x));
      for (const char* block : {"first", "second"}) {
        x = net.block(block, x);
        x = net.add(
            x, net.drop_path(net.self_attention("attention", net.layer_norm("ln", x), 2), 0.2));
        x = net.linear(
            "down", net.dropout(net.linear("up", x, 32, {.split = true, .gelu = true}), 0.1), 16);
      }
      x = net.block("nothing", x);
      x = net.block("head", x);
      const Activation mean = net.relu(net.mean_pool(x));
      return net.linear("head", net.add(net.first_token(x), mean), 5);
    }};

}  // namespace isotrain

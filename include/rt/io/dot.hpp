#pragma once

#include <cstddef>
#include <initializer_list>
#include <string>
#include <string_view>

#include <rt/core/error.hpp>
#include <rt/io/printable.hpp>

namespace rt::detail {

/// Writes Graphviz DOT. Whatever a label holds is shown as text.
class Dot {
 public:
  using Id = std::size_t;
  using Lines = std::initializer_list<std::string_view>;

  /// Declares a node in `place`: the contents of a box, or of the whole drawing.
  Id node(std::string& place, Lines label, std::string_view style = "") {
    place += join('n', ids_, " [", attributes(label, style), "];\n");
    return ids_++;
  }

  void edge(Id from, Id to, std::string_view label = "", std::string_view style = "") {
    edges_ += join('n', from, " -> n", to, " [", attributes({label}, style), "];\n");
  }

  /// A box inherits the style of the one around it, so each sets all that any does.
  [[nodiscard]] std::string box(Lines label, std::string_view colour, std::string_view contents) {
    return join("subgraph cluster_", ids_++, " {\ngraph [", attributes(label, ""),
                R"(, style="rounded,filled", fillcolor=")", colour, "\"];\n", contents, "}\n");
  }

  [[nodiscard]] std::string finish(std::string_view title, std::string_view contents) const {
    return join(
        "digraph rt {\ngraph [", attributes({title}, ""),
        ", fontname=Helvetica, fontsize=11, labeljust=l, color=gray50, newrank=true];\n"
        "node [fontname=Helvetica, fontsize=11, shape=box, style=filled, fillcolor=white];\n"
        "edge [fontname=Helvetica, fontsize=9];\n",
        contents, edges_, "}\n");
  }

 private:
  static std::string attributes(Lines label, std::string_view style) {
    std::string text;
    for (const std::string_view line : label) {
      if (!text.empty() && !line.empty()) text += "\\n";
      for (const char c : printable(line)) {
        if (c == '"' || c == '\\') text += '\\';
        text += c == '&' ? "&amp;" : std::string(1, c);
      }
    }
    return join("label=\"", text, '"', style.empty() ? "" : ", ", style);
  }

  Id ids_ = 0;
  std::string edges_;
};

}  // namespace rt::detail

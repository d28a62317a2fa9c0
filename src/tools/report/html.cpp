#include "tools/report/html.h"

#include <algorithm>
#include <cmath>

namespace isotrain {
namespace {

constexpr size_t kLongestText = 1000;

}  // namespace

Html::Html(std::string_view text) {
  size_t length = std::min(text.size(), kLongestText);
  const auto continues = [](char byte) { return (static_cast<unsigned>(byte) & 0xC0U) == 0x80U; };
  while (length > 0 && length < text.size() && continues(text[length])) --length;
  for (const char byte : text.substr(0, length)) {
    if (std::string_view("&<>\"'").find(byte) != std::string_view::npos) {
      source_ += fmt::format("&#{};", int{byte});
    } else {
      source_ += static_cast<unsigned char>(byte) < ' ' ? ' ' : byte;
    }
  }
  if (length < text.size()) source_ += "&hellip;";
}

Html Html::trusted(std::string source) {
  Html html;
  html.source_ = std::move(source);
  return html;
}

Html table(const std::vector<std::vector<Html>>& rows, std::string_view alignment) {
  Html lines;
  for (const std::vector<Html>& row : rows) {
    Html cells;
    for (size_t i = 0; i < row.size(); ++i) {
      cells += markup(R"(<{0} class="{1}">{2}</{0}>)", &row == rows.data() ? "th" : "td",
                      alignment.substr(i, 1), row[i]);
    }
    lines += markup("<tr>{}</tr>\n", cells);
  }
  return markup("<div class=\"scroll\"><table>\n{}</table></div>\n", lines);
}

Html section(const char* id, const char* title, const Html& lead, const Html& body) {
  if (body.empty()) return {};
  return markup("<section id=\"{}\"><h2>{}</h2><p class=\"lead\">{}</p>\n{}</section>\n", id, title,
                lead, body);
}

Html swatch(std::string_view colour) { return markup(R"(<i class="swatch {}"></i>)", colour); }

Html legend(const std::vector<std::pair<std::string, std::string>>& entries) {
  Html items;
  for (const auto& [colour, label] : entries)
    items += markup(R"(<span class="key-{}">{}{}</span>)", colour, swatch(colour), label);
  return markup("<p class=\"legend\">{}</p>\n", items);
}

Html bar(const std::vector<BarPart>& parts) {
  Html pieces;
  for (const BarPart& part : parts) {
    if (!std::isfinite(part.share) || part.share <= 0) continue;
    pieces += markup(R"(<i class="{}" style="width:{:.2f}%" title="{}"></i>)", part.colour,
                     100 * std::min(part.share, 1.0), part.hint);
  }
  return markup(R"(<span class="bar">{}</span>)", pieces);
}

}  // namespace isotrain

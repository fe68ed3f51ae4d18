// Anything with data-key="x" is pressed, or focused if it is a field, by that key.
addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select, textarea");
  // A held key must not judge one alert after another.
  if (isTyping || event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const control = document.querySelector(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!control) return;
  event.preventDefault();
  if (control.matches("input")) control.focus();
  else control.click();
});

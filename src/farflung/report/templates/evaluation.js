const choice = document.getElementById("k");
choice.onchange = () => draw("roc", data.roc[choice.value]);
if (choice.value) choice.onchange();
